import ca.uhn.fhir.batch2.api.IJobMaintenanceService;
import ca.uhn.fhir.batch2.jobs.config.Batch2JobsConfig;
import ca.uhn.fhir.batch2.jobs.export.BulkDataExportProvider;
import ca.uhn.fhir.context.FhirContext;
import ca.uhn.fhir.context.support.IValidationSupport;
import ca.uhn.fhir.jpa.api.config.JpaStorageSettings;
import ca.uhn.fhir.jpa.api.config.ThreadPoolFactoryConfig;
import ca.uhn.fhir.jpa.api.dao.IFhirSystemDao;
import ca.uhn.fhir.jpa.batch2.JpaBatch2Config;
import ca.uhn.fhir.jpa.config.HapiJpaConfig;
import ca.uhn.fhir.jpa.config.r4.JpaR4Config;
import ca.uhn.fhir.jpa.config.util.HapiEntityManagerFactoryUtil;
import ca.uhn.fhir.jpa.model.config.PartitionSettings;
import ca.uhn.fhir.jpa.model.config.SubscriptionSettings;
import ca.uhn.fhir.jpa.provider.JpaCapabilityStatementProvider;
import ca.uhn.fhir.jpa.provider.JpaSystemProvider;
import ca.uhn.fhir.jpa.provider.ValueSetOperationProvider;
import ca.uhn.fhir.jpa.search.DatabaseBackedPagingProvider;
import ca.uhn.fhir.jpa.subscription.channel.config.SubscriptionChannelConfig;
import ca.uhn.fhir.rest.api.EncodingEnum;
import ca.uhn.fhir.rest.server.RestfulServer;
import ca.uhn.fhir.rest.server.provider.ResourceProviderFactory;
import ca.uhn.fhir.rest.server.util.ISearchParamRegistry;
import jakarta.persistence.EntityManagerFactory;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Map;
import javax.sql.DataSource;
import org.apache.commons.dbcp2.BasicDataSource;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.context.annotation.*;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;

/** HAPI's JPA server on loopback. Properties: port, db (a JDBC URL), capped, terminology (it expands ValueSets). */
@Configuration
@Import({JpaR4Config.class, HapiJpaConfig.class, JpaBatch2Config.class, Batch2JobsConfig.class,
         SubscriptionChannelConfig.class, ThreadPoolFactoryConfig.class})
public class HapiServer {
  static final String DB = System.getProperty("db", "jdbc:h2:mem:hapi;DB_CLOSE_DELAY=-1");

  @Bean JpaStorageSettings storageSettings() {
    var settings = new JpaStorageSettings();
    settings.setEnforceReferentialIntegrityOnWrite(false);
    settings.setEnforceReferentialIntegrityOnDelete(false);
    settings.setAllowExternalReferences(true);
    settings.setExpungeEnabled(true);
    settings.setAllowMultipleDelete(true);
    if (Boolean.getBoolean("capped")) settings.setSearchPreFetchThresholds(List.of(13, 503, 2003));
    return settings;
  }

  @Bean PartitionSettings partitionSettings() { return new PartitionSettings(); }

  @Bean SubscriptionSettings subscriptionSettings() { return new SubscriptionSettings(); }

  @Bean DataSource dataSource() {
    var source = new BasicDataSource();
    source.setUrl(DB);
    source.setMaxTotal(16);
    return source;
  }

  @Bean LocalContainerEntityManagerFactoryBean entityManagerFactory(
      ConfigurableListableBeanFactory beans, FhirContext fhir, JpaStorageSettings settings, DataSource source) {
    var factory = HapiEntityManagerFactoryUtil.newEntityManagerFactory(beans, fhir, settings);
    factory.setPersistenceUnitName("hapi");
    factory.setDataSource(source);
    factory.setJpaPropertyMap(Map.of(
        "hibernate.dialect", "ca.uhn.fhir.jpa.model.dialect.HapiFhir" + (DB.contains(":h2:") ? "H2" : "Postgres") + "Dialect",
        "hibernate.hbm2ddl.auto", "update",
        "hibernate.jdbc.batch_size", "100",
        "hibernate.search.enabled", System.getProperty("terminology", "false"),
        "hibernate.search.backend.type", "lucene",
        "hibernate.search.backend.directory.type", "local-heap",
        "hibernate.search.backend.analysis.configurer",
        "ca.uhn.fhir.jpa.search.HapiHSearchAnalysisConfigurers$HapiLuceneAnalysisConfigurer",
        "hibernate.search.indexing.plan.synchronization.strategy", "sync"));
    return factory;
  }

  @Bean @Primary JpaTransactionManager transactionManager(EntityManagerFactory factory) {
    return new JpaTransactionManager(factory);
  }

  public static void main(String[] args) throws Exception {
    var spring = new AnnotationConfigApplicationContext(HapiServer.class);
    var fhir = new RestfulServer(spring.getBean(FhirContext.class));
    fhir.registerProviders(spring.getBean(ResourceProviderFactory.class).createProviders());
    fhir.registerProvider(spring.getBean(JpaSystemProvider.class));
    fhir.registerProvider(spring.getBean(BulkDataExportProvider.class));
    fhir.registerProvider(spring.getBean(ValueSetOperationProvider.class));
    fhir.setServerConformanceProvider(new JpaCapabilityStatementProvider(fhir, spring.getBean(IFhirSystemDao.class),
        spring.getBean(JpaStorageSettings.class), spring.getBean(ISearchParamRegistry.class), spring.getBean(IValidationSupport.class)));
    var paging = spring.getBean(DatabaseBackedPagingProvider.class);
    paging.setDefaultPageSize(20);
    paging.setMaximumPageSize(1000);
    fhir.setPagingProvider(paging);
    fhir.setDefaultResponseEncoding(EncodingEnum.JSON);
    var servlets = new ServletContextHandler();
    servlets.addServlet(fhir, "/fhir/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.getInteger("port", 8080)));
    server.setHandler(servlets);
    server.start();
    // HAPI moves a bulk export one stage a minute unless prompted.
    while (true) {
      spring.getBean(IJobMaintenanceService.class).runMaintenancePass();
      Thread.sleep(1000);
    }
  }
}
